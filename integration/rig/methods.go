package rig

import (
	"errors"
	"fmt"
	"io"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/dynamicpb"
)

// Methods lists every RPC of weir.v1, by its own name.
func Methods() map[string]protoreflect.MethodDescriptor {
	methods := map[string]protoreflect.MethodDescriptor{}
	protoregistry.GlobalFiles.RangeFilesByPackage("weir.v1", func(file protoreflect.FileDescriptor) bool {
		for i := range file.Services().Len() {
			all := file.Services().Get(i).Methods()
			for j := range all.Len() {
				methods[string(all.Get(j).Name())] = all.Get(j)
			}
		}
		return true
	})
	return methods
}

// Invoke calls any RPC, and reads its answers to the end.
func (c *Client) Invoke(method protoreflect.MethodDescriptor, request proto.Message) error {
	stream, err := c.Conn.NewStream(c.rig.t.Context(), &grpc.StreamDesc{ServerStreams: true}, fmt.Sprintf("/%s/%s", method.Parent().FullName(), method.Name()))
	if err == nil {
		err = stream.SendMsg(request)
	}
	if err == nil || errors.Is(err, io.EOF) { // An early refusal shows in RecvMsg.
		for err = nil; err == nil; {
			err = stream.RecvMsg(dynamicpb.NewMessage(method.Output()))
		}
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}
